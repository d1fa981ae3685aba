# After Li et al., Nature Communications, 2024. The margin of half a step is ours.
format_version: 1
title: Stain quality
instructions: Score the staining of each image on its own, from four aspects, and then how many cells it holds.
questions:
  - name: artefacts
    text: Freedom from staining artefacts
    scale: &quality [Unacceptable, Acceptable, Very good, Perfect]
    margin: &margin 0.5
  - name: extracellular
    text: Extracellular detail
    scale: *quality
    margin: *margin
  - name: cytoplasmic
    text: Cytoplasmic detail
    scale: *quality
    margin: *margin
  - name: nuclear
    text: Nuclear detail
    scale: *quality
    margin: *margin
  - name: cellularity
    text: Cellularity
    scale: [Low, Fair, Substantial, Remarkably high]
