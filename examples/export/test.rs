const EXPECTED: &str = "\
Exporting, with something in the way of part 113
  the workflow is stuck
  parts: failed, 199 of 200 done, 1 dead
  zip: waiting, 0 of 1 done, 0 dead
  dead at row 50 of 50: a folder is in the way of its file

Replaying it, with the way clear
  the workflow is done
  parts: done, 200 of 200 done, 0 dead
  zip: done, 1 of 1 done, 0 dead
  export-17.csv has 10000 rows from 200 parts";

examples::prints_what_happened!(EXPECTED);
