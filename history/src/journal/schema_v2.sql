-- Version 2: `left_out.reason` holds a stable code in place of an English phrase.
UPDATE left_out SET reason = CASE reason
    WHEN 'a cache' THEN 'cache'
    WHEN 'excluded by the settings' THEN 'configured'
    WHEN 'a large ignored folder' THEN 'large_directory'
    WHEN 'too large' THEN 'large_file'
    WHEN 'not readable' THEN 'unreadable'
    WHEN 'nested too deeply' THEN 'too_deep'
    ELSE reason
END;
