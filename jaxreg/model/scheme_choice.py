"""From a bootstrap's options, with their column names, to its scheme."""

from jaxreg.data.sample import check_clusters
from jaxreg.errors import OptionError
from jaxreg.model.inference import Training
from jaxreg.resampling.preparation import Choices, PreparedScheme, prepare_scheme


def chosen_scheme(training: Training, choices: Choices) -> PreparedScheme:
    """`choices` has the clusters and the strata as the user gave them."""
    sample, cluster = training.spec.sample, choices.clusters
    clusters = sample.clusters if cluster is None else sample.rows.codes(cluster, "cluster")
    check_clusters(clusters)
    strata = None
    if choices.strata is not None:
        strata = sample.rows.codes(choices.strata, "strata", most=1)[0]
    elif choices.scheme == "stratified" and sample.response.encoder.classes is not None:
        strata = (sample.response.y == sample.response.y.max()).astype(int)
    if training.cov_type == "HAC" and choices.scheme == "auto" and not clusters and strata is None:
        choices = choices._replace(scheme="moving_block")
    prepared = prepare_scheme(training.solved, choices._replace(clusters=clusters, strata=strata))
    if cluster is not None and not prepared.clusters:
        raise OptionError(
            f'The {choices.scheme} scheme ignores cluster=. Use "cluster" or "wild_cluster".'
        )
    return prepared
