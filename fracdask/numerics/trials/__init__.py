"""One response for each trial of an fMRI study."""
