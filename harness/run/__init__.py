"""From cells to records: the stages of a cell, their cost, and the processes that run them."""
