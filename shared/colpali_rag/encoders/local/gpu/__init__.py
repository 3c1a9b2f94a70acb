"""What runs only, or chiefly, on a GPU."""
