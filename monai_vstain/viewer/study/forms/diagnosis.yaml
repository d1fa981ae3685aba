# After the super-resolution paper's blind diagnosis. Without choices, they are the reference column's values.
format_version: 1
title: Diagnosis
instructions: Make a diagnosis for each region, on its own.
timed: true
show: [organ]
questions:
  - name: diagnosis
    text: Diagnosis
    reference: reference
    margin: 5%
