"""From a suite file and its footage to cells."""
