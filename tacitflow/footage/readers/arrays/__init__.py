"""Files that hold arrays of frames: what TIFF, OME-TIFF and NumPy files contain, and where."""
