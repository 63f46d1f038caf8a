"""Text tables, data frames and MATLAB files, as people save them."""
