"""Detection heads, NMS, the Darknet loss and files of saved outputs."""
