# After Li et al., Nature Communications, 2024.
format_version: 1
title: Stain quality
instructions: Score the staining of each image on its own, from four aspects, and then how many cells it holds.
questions:
  - name: artefacts
    text: Freedom from staining artefacts
    scale: &quality [Unacceptable, Acceptable, Very good, Perfect]
  - name: extracellular
    text: Extracellular detail
    scale: *quality
  - name: cytoplasmic
    text: Cytoplasmic detail
    scale: *quality
  - name: nuclear
    text: Nuclear detail
    scale: *quality
  - name: cellularity
    text: Cellularity
    scale: [Low, Fair, Substantial, Remarkably high]
