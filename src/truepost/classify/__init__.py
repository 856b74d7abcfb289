"""Released import paths. The code is in `truepost.studies.classify`."""
