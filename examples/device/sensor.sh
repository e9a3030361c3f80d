#!/bin/sh
# Stands in for a thermometer: prints the readings numbered $1 to $2, one a line.
for number in $(seq "$1" "$2"); do
    echo "{\"number\":$number,\"celsius\":$((18 + number % 7)).$((number % 10))}"
done
