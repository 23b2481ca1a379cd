"""The rules, in a file for each subject. Importing a file declares them."""
