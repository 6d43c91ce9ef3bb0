# Long raw footage, cut at its scene changes. Every window of a file has that file's caption.
name: footage
source: footage
output: datasets/footage
recipe: wan-2.1

captions:
  default: archive footage of a city
video:
  frames: [81, 49]
  clips: all
curate:
  cuts: split
  black: reject
  static: reject
  bars: crop
max_rejected: 0.3  # leaders and title cards are rejected window by window
