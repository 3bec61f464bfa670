"""Many scenarios, on one machine or on many."""
