//! The result of a command that has finished.

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    /// The standard output, followed by the standard error.
    pub text: String,
}

impl Outcome {
    pub fn of(output: std::process::Output) -> Self {
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        Self { code: output.status.code().unwrap(), text }
    }

    /// Fails unless the exit code is `code` and the text contains `words`.
    #[track_caller]
    pub fn assert(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.text.contains(words),
            "expected {code} and {words:?}, got {}:\n{}",
            self.code,
            self.text
        );
        self
    }
}
