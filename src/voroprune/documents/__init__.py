"""Opens whatever users give as documents, and reads or writes whole collections."""
