# A large public set: one CSV of scores, and clips that are named after its columns.
name: scored
source: stock/lists/train.csv
output: datasets/scored
recipe: wan-2.1

manifest:
  root: stock/clips
  path: "{page_dir}/{video_id}.mp4"
  keep: [aesthetic, licence]  # they reach the rows, and each batch's info_list
select:
  where:
    aesthetic: {min: 5}
    language: [en, zh]
  limit: 2000  # remove this after a first look. What has been encoded is kept
  holdout: 0.02
