"""The batches, the loss and the metrics of each network."""
