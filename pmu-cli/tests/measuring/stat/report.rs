//! Runs `stat` and reads its CSV.

use pmu_tests::{Output, Record, Sandbox};

pub struct Report {
    pub rows: Vec<Record>,
    pub output: Output,
}

impl Report {
    /// The report that `stat OPTIONS -- COMMAND` writes to a file. It must succeed.
    #[track_caller]
    pub fn of(sandbox: &Sandbox, options: &str, command: &[impl AsRef<str>]) -> Report {
        let mut words = vec!["stat", "--format=csv", "-o", "report.csv"];
        words.extend(options.split_whitespace().chain(["--"]).chain(command.iter().map(AsRef::as_ref)));
        let output = sandbox.run_words(&words).exits(0);
        Report::parse(&std::fs::read_to_string(sandbox.path().join("report.csv")).unwrap(), output)
    }

    /// Reads `text`, less pmuctl's notices.
    pub fn parse(text: &str, output: Output) -> Report {
        let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("pmuctl: ")).collect();
        Report { rows: Output { status: None, stdout: lines.join("\n"), stderr: String::new() }.csv(), output }
    }

    /// One column of the rows of `event`, which the kernel may have limited to user mode.
    pub fn column(&self, event: &str, column: &str) -> Vec<&str> {
        let rows = self.rows.iter().filter(|row| row["event"] == event || row["event"] == format!("{event}:u"));
        rows.map(|row| row[column].as_str()).collect()
    }

    #[track_caller]
    pub fn values(&self, event: &str) -> Vec<f64> {
        let values: Vec<f64> = self.column(event, "value").iter().map(|value| value.parse().expect(event)).collect();
        assert!(!values.is_empty(), "no {event} in {:?}", self.rows);
        values
    }

    #[track_caller]
    pub fn sum(&self, event: &str) -> f64 {
        self.values(event).iter().sum()
    }
}
