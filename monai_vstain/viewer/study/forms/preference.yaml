format_version: 1
title: Preference
instructions: A and B show the same region. Say which you would rather read.
layout: side_by_side
questions:
  - name: preference
    text: Which image is better?
    about: pair
    choices: [A, B, No difference]
    margin: 20%
