- id: seatrial-check
  name: seatrial check
  description: Checks each install-config.yaml, without a network. seatrial must be installed.
  entry: seatrial check --depth file
  language: system
  files: (^|/)install-config\.yaml$
