"""Prior boxes, box decoding and selection. Every name here is also `netkiln.NAME`."""
