"""What commands store: model directories, job directories and output files."""
