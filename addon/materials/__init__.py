"""Reading and building material node trees."""
