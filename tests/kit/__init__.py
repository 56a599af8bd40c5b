"""What the tests share. SDK workers import it too, to unpickle the DoFns in it."""
