"""What is done with a stored run without owning it: reading, answering, copying, deleting."""
