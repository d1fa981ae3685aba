# After the pathologists' evaluation of StepFF.
format_version: 1
title: Tile class
instructions: Decide for each tile whether it is cancerous.
questions:
  - name: class
    text: This tile is
    choices: [Noncancerous, Cancerous]
    reference: reference
    margin: 5%
