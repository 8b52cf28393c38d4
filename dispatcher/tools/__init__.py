"""The work behind the commands other than `run`. No tool imports another, or a controller."""
