"""The batch Job, and the kinds that are made of batch Jobs: JobSet and TrainJob."""
