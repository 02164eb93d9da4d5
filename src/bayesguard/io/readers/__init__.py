"""One reader for each file format. A reader yields chunks of cells, without converting their types."""
