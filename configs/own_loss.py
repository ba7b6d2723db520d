import jax.numpy as jnp


def linex(eta, y, a=0.5):
    """Predicting too much costs exponentially, and too little only linearly."""
    return jnp.exp(a * (eta - y)) - a * (eta - y)
