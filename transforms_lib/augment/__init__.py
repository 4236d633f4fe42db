"""Image transforms in numpy and Pillow, which move the labels too. Sizes are (height, width), as torchvision's are."""
