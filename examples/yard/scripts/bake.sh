#!/bin/sh
# Lists the scene's entities, standing in for a real build step.
mkdir -p baked
sed -n 's/.*"name": *"\([^"]*\)".*/\1/p' levels/main.scene | tee baked/names.txt
