"""`latentprep preview`: a contact sheet of some samples."""
