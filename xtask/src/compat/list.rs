//! The servers of the compatibility table, each as its own documentation starts it.

pub struct Server {
    /// `DIR` stands for an empty git repository.
    pub command: &'static str,
    /// Its documented variables, each with a fake value.
    pub variables: &'static [(&'static str, &'static str)],
    /// Whether it was chosen in advance and first run once hcp was finished.
    pub is_held_out: bool,
}

const fn seen(command: &'static str, variables: &'static [(&str, &str)]) -> Server {
    Server { command, variables, is_held_out: false }
}

const fn held_out(command: &'static str, variables: &'static [(&str, &str)]) -> Server {
    Server { command, variables, is_held_out: true }
}

const FAKE: &str = "fake";

#[rustfmt::skip]
pub const SERVERS: &[Server] = &[
    seen("npx -y @modelcontextprotocol/server-filesystem DIR", &[]),
    seen("npx -y @modelcontextprotocol/server-memory", &[]),
    seen("npx -y @modelcontextprotocol/server-everything", &[]),
    seen("npx -y @playwright/mcp@latest", &[]),
    seen("uvx mcp-server-git --repository DIR", &[]),
    seen("uvx mcp-server-fetch", &[]),
    seen("uvx mcp-server-time", &[]),
    seen("uvx --with mcp<2 mcp-server-sqlite --db-path DIR/data.db", &[]),
    seen("npx -y @modelcontextprotocol/server-sequential-thinking", &[]),
    seen("npx -y @modelcontextprotocol/server-github", &[("GITHUB_PERSONAL_ACCESS_TOKEN", FAKE)]),
    seen("npx -y @modelcontextprotocol/server-gitlab", &[("GITLAB_PERSONAL_ACCESS_TOKEN", FAKE)]),
    seen("npx -y @modelcontextprotocol/server-slack", &[("SLACK_BOT_TOKEN", FAKE), ("SLACK_TEAM_ID", FAKE)]),
    seen("npx -y @modelcontextprotocol/server-brave-search", &[("BRAVE_API_KEY", FAKE)]),
    seen("npx -y @modelcontextprotocol/server-google-maps", &[("GOOGLE_MAPS_API_KEY", FAKE)]),
    seen("npx -y @modelcontextprotocol/server-postgres postgresql://db.invalid/app", &[]),
    seen("npx -y @upstash/context7-mcp", &[]),
    held_out("npx -y @notionhq/notion-mcp-server", &[("NOTION_TOKEN", FAKE)]),
    held_out("npx -y firecrawl-mcp", &[("FIRECRAWL_API_KEY", FAKE)]),
    held_out("npx -y tavily-mcp@latest", &[("TAVILY_API_KEY", FAKE)]),
    held_out("npx -y figma-developer-mcp --stdio", &[("FIGMA_API_KEY", FAKE)]),
    held_out("npx @sentry/mcp-server@latest", &[("SENTRY_ACCESS_TOKEN", FAKE)]),
    held_out("npx -y @hubspot/mcp-server", &[("PRIVATE_APP_ACCESS_TOKEN", FAKE)]),
    held_out("npx -y airtable-mcp-server", &[("AIRTABLE_API_KEY", FAKE)]),
    held_out("uvx duckduckgo-mcp-server", &[]),
    held_out("uvx awslabs.aws-documentation-mcp-server@latest", &[]),
    held_out("uvx mcp-obsidian", &[("OBSIDIAN_API_KEY", FAKE)]),
];
