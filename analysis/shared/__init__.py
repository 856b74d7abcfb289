"""What several studies use, beyond the parts of `truepost.studies` that model scripts use too."""
