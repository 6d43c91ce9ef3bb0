# A character LoRA: a few clips and many stills of one person, under a trigger word.
name: character
output: datasets/character
recipe: wan-2.1

captions:
  prefix: "ohwx woman, "
select:
  exclude: ["drafts/**"]

sources:
  - name: clips
    source: character/clips
    repeats: 3  # there are few of them, and only they show how she moves
  - name: stills
    source: character/stills
    captions: {default: a portrait}  # for those with no .txt file. They get the prefix too

video:
  sizes: [832x480, 480x832]
  frames: [81, 49, 33]
image:
  sizes: [1024x1024, 832x1216, 1216x832]
