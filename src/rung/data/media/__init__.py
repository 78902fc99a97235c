"""Examples that are files, such as images and sound: listing them with their labels and splits."""
