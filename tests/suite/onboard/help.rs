//! Completions, manual pages, schemas and colour.

use hcp_tests::prelude::*;
use hcp_tests::terminal::typing;

#[apply(test!)]
fn bash_completes_commands_and_flags(w: &World) {
    w.file("hcp.bash", w.hcp("completions bash").finish().ok());
    let complete = |words: &str| {
        let script = format!(
            "source ./hcp.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _hcp hcp \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        );
        w.command("bash").args(["-c", &script]).finish().ok()
    };
    assert_eq!(complete("hcp unw"), "unwrap\n");
    assert_eq!(complete("hcp run --no-d"), "--no-delete\n");
    assert_eq!(complete("hcp pro"), "\n");
    assert!(w.hcp("completions zsh").finish().ok().starts_with("#compdef hcp"));
    assert!(w.hcp("completions fish").finish().ok().contains("complete -c hcp"));
}

#[apply(test!)]
fn each_command_has_a_manual_page(w: &World) {
    w.hcp("man pages").finish().ok();
    for page in ["hcp", "hcp-run", "hcp-wrap", "hcp-audit-report"] {
        assert!(
            fs::read_to_string(format!("pages/{page}.1")).unwrap().contains("Examples:"),
            "{page}"
        );
    }
    assert!(!Path::new("pages/hcp-probe.1").exists());
}

#[apply(test!)]
fn the_schemas_are_printed(w: &World) {
    assert_eq!(w.hcp("schema config").finish().json()["title"], "hcp.toml");
    assert_eq!(w.hcp("schema manifest").finish().json()["title"], "AgentManifest");
}

#[apply(test!)]
fn no_color_takes_the_colour_away(w: &World) {
    for mistake in ["wrap none.json", "wrpa"] {
        let is_coloured = |value| {
            let mut command = w.hcp(mistake);
            command.env("TERM", "xterm").env("NO_COLOR", value);
            typing("", &mut command).exits(125).stderr.contains('\u{1b}')
        };
        assert!(is_coloured("") && !is_coloured("1"), "{mistake}");
    }
}
