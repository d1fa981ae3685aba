# After the super-resolution paper's visual scoring, in which 3 means that the diagnostic information is kept.
format_version: 1
title: Image quality
instructions: Compare the generated image with the real image of the same region, and score what it keeps.
layout: side_by_side
blinded: false
questions:
  - name: quality
    text: The generated image, compared with the real one
    scale:
      - Loses what a diagnosis needs
      - Loses some of what a diagnosis needs
      - Keeps what a diagnosis needs, with clear differences
      - Keeps it, with slight differences
      - Shows no difference
