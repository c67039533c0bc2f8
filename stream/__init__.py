"""The engine and everything that feeds it: files, Kafka, the command line."""
