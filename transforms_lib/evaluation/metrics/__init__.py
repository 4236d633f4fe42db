"""The arithmetic of scoring, on numpy tables: COCO's figures, VOC's, and matching."""
