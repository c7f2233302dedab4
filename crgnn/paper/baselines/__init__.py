"""The methods that the paper compares with. They run on the CPU, and some need `crgnn[paper]`."""
