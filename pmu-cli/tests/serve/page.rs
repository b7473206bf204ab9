//! A scraped page.

/// The series of a page, each as it is spelt there, with its value.
#[derive(Debug)]
pub struct Page(pub Vec<(String, f64)>);

impl Page {
    pub fn parse(text: &str) -> Page {
        assert!(text.ends_with('\n'), "the page is cut short:\n{text}");
        let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        Page(samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect())
    }

    /// The values that `selector` picks. It is a name and labels: `pmuctl_events_total cpu=0`.
    pub fn all(&self, selector: &str) -> Vec<f64> {
        let mut words = selector.split(' ');
        let name = words.next();
        let labels: Vec<String> = words.map(|label| label.replacen('=', "=\"", 1) + "\"").collect();
        let is_picked =
            |series: &str| series.split('{').next() == name && labels.iter().all(|label| series.contains(label));
        self.0.iter().filter(|(series, _)| is_picked(series)).map(|&(_, value)| value).collect()
    }

    #[track_caller]
    pub fn one(&self, selector: &str) -> f64 {
        let values = self.all(selector);
        assert_eq!(values.len(), 1, "{selector} in {self:#?}");
        values[0]
    }

    /// Asserts that each of `earlier`'s counters is still here, and no lower.
    #[track_caller]
    pub fn follows(&self, earlier: &Page) {
        for (series, before) in earlier.0.iter().filter(|(series, _)| series.contains("_total{")) {
            let after = self.0.iter().find(|(other, _)| other == series).map(|(_, value)| value);
            assert!(after.is_some_and(|after| after >= before), "{series} went from {before} to {after:?}");
        }
    }
}
