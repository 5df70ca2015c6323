"""What trees, forests and boosting share: the table that they read, the stored tree, and exact growth."""
