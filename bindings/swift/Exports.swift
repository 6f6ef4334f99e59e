// A target needs a source file. The interface is that of skiff.h.
@_exported import Skiff
