"""How the numbers in file names give the order of frames, their gaps and their moments."""
