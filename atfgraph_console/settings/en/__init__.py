"""Django looks for formats in a package named for the language."""
