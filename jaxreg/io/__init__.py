"""Files: reading tables as people save them, and the format of a saved model."""
