"""The one store. An entry holds while its key is the same, and so is all of our code that ran to make it."""
