"""Text, JSON, XML, shapes and lists of classes, as several formats write them."""
