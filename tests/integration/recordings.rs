//! The CSV files that `replay` takes.

use crate::support::metrics::{KEEP_UP, measured};
use crate::support::{Repo, Run};

const CLEAN: &str =
    "time,load\n2026-03-13 14:00:00,250.5\n2026-03-13 14:01:00,1200\n2026-03-13 14:02:00,1850\n";

fn shop() -> Repo {
    measured(
        KEEP_UP,
        &["{name: raw, sensor: prometheus http_load}", "{name: load, formula: add(raw)}"],
        &[],
    )
}

fn replay(repo: &Repo, file: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    repo.write_bytes("load.csv", file.as_ref());
    repo.stowage(&[&["replay", "--metrics", "load.csv"], flags].concat())
}

#[test]
fn files_as_spreadsheets_and_grafana_write_them_give_the_same_result() {
    let repo = shop();
    let clean = replay(&repo, CLEAN, &[]).ok();
    insta::assert_snapshot!(clean);
    let utf16: Vec<u8> = format!("\u{feff}{}", CLEAN.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(replay(&repo, utf16, &[]).ok().stdout, clean.stdout);
    for file in [
        "\u{feff}sep=,\r\n\"Time\",\"load\"\r\n1773410400000,250.5\r\n1773410460000,1200\r\n1773410520000,1850",
        "Time,Load (req/s)\n2026-03-13T15:00:00+01:00,250.5 req/s\n2026-03-13T14:01:00.000Z,1.20K req/s\n2026-03-13 14:02,1.85K req/s",
        "Load of the shop;;\n;;\nZeit;load;Notiz\n13.03.2026 14:00;250,5;\n\n13.03.2026 14:01;1.200;hoch\n13.03.2026 14:02;1.850,0;\n;;",
        "Date,Time,load\n3/13/26,2:02:00 PM,\"1,850\"\n3/13/26,2:01:00 PM,\"1,200\"\n3/13/26,2:00:00 PM,250.5",
        "load\ttimestamp\n250.5\t46094.5833333333\n1 200\t46094.5840277778\n1.85E+03\t46094.5847222222",
        "t,load\n(UTC),(req/s)\n202603131400,250.5\n202603131401,1200\n202603131402,1850",
        "Series;Time;Value\nload;13-Mar-2026 14:00;250.5\nload;13-Mar-2026 14:01;1200\nother;13-Mar-2026 14:01;x\nload;13-Mar-2026 14:02;1850",
        "Time,\"http_load{pod=\"\"a\"\"}\",\"{__name__=\"\"http_load\"\", pod=\"\"b\"\"}\"\n1773410400,250.5,undefined\n1773410460,600,600\n1773410520,1000,850",
    ] {
        assert_eq!(replay(&repo, file, &[]).ok().stdout, clean.stdout, "{file}");
    }
    let renamed = CLEAN.replace("load", "sum(rate(x[1m]))");
    assert_eq!(
        replay(&repo, renamed, &["--column", "raw=sum(rate(x[1m]))"]).ok().stdout,
        clean.stdout
    );
}

#[test]
fn what_could_be_read_two_ways_is_refused_with_its_line_and_the_way_out() {
    let repo = shop();
    for (file, message, flags) in [
        (
            "time,load\n01/02/2026 10:00,1\n01/02/2026 10:01,1",
            "load.csv:2:1: `01/02/2026 10:00` could have its day or its month first",
            &["--dates", "day-first"][..],
        ),
        (
            "time;load\r\n\r\n0;1\r\n60;1.200",
            "load.csv:4:2: `1.200` in `load` could have a decimal mark or a thousands separator",
            &["--decimal", "comma"],
        ),
        ("time,load\n0,\"250,125\"", "could have a decimal mark", &["--decimal", "comma"]),
        ("time,lod\n0,1", "load.csv:1:1: no metric goes by `lod`", &["--column", "load=lod"]),
        ("time,load\n0,900 ms\n60,1.2 s", "load.csv:3:2: `1.2 s` in `load` has another unit", &[]),
        ("time,load\n0,1\n60,1,5", "load.csv:3:3: this row has more cells than the header", &[]),
        ("time,load\n0,1\n60,lots", "load.csv:3:2: `lots` in `load` is not a number", &[]),
        ("time,load\n0,1\n0,2", "load.csv:3:2: `load` has two values", &[]),
        ("time,load\n10:00,1\nTotal,1", "load.csv:3:1: `Total` is not a time", &[]),
        ("time,load\n1.77341E+12,1", "has lost its last digits", &[]),
        ("time,load\n0,1\n999999999,1", "over the limit of 2000000 sampling periods", &[]),
        ("0,1\n60,2", "there is no header", &[]),
        ("", "there is no header", &[]),
    ] {
        replay(&repo, file, &[]).exits(1).says(message);
        assert!(flags.is_empty() || replay(&repo, file, flags).code == 0, "{file}");
    }
}

#[test]
fn a_chart_overwrites_only_a_chart_and_names_in_it_stay_text() {
    let repo = shop();
    replay(&repo, CLEAN, &["--chart", "load.csv"]).exits(1).says("is not a chart of a replay");
    assert_eq!(repo.read("load.csv"), CLEAN);
    let repo = measured(
        "var api.replicas integer >= 1, <= 30;",
        &["{name: '<b>&', sensor: own load}"],
        &["{name: s, constraint: '[<b>&] > 100 * api.replicas'}"],
    );
    replay(&repo, CLEAN, &[]).ok();
    assert!(repo.read("replay.svg").contains("&lt;b&gt;&amp; of shop"));
}

#[test]
fn times_without_a_date_keep_their_unit_and_their_order() {
    let repo = shop();
    for times in [
        "time 0 600 1200",
        "Time(ms) 0 600000 1200000",
        "time(min) 0 10 20",
        "time 23:50 0:00 0:10",
    ] {
        let file: String = times
            .split(' ')
            .zip(["load", "100", "200", "300"])
            .map(|(time, load)| format!("{time},{load}\n"))
            .collect();
        let report = replay(&repo, file, &["-o", "json"]).ok().json();
        assert_eq!([&report["seconds"], &report["changes"]], [1800, 2], "{times}");
    }
}
