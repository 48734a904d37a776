"""Training on a flat table, by repeated stratified folds."""
